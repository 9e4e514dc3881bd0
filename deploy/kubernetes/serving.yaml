# TF Serving on a folder of exports, as `zoo export` writes it for several models or for --canary.
# The claim `zoo-models` must hold that folder. See docs/operating.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: zoo-serving
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels: {app: zoo-serving}
  template:
    metadata:
      labels: {app: zoo-serving}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
        prometheus.io/path: /monitoring/prometheus/metrics
    spec:
      containers:
        - name: serving
          image: tensorflow/serving:2.20.0
          args:
            - --model_config_file=/models/models.config
            - --model_config_file_poll_wait_seconds=5
            - --allow_version_labels_for_unavailable_models=true
            - --max_num_load_retries=0
            - --rest_api_timeout_in_ms=120000
            - --monitoring_config_file=/models/monitoring.config
            - --enable_grpc_healthcheck_service=true
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: rest, containerPort: 8501}
          # The ports open only after the models have loaded and warmed up, which may take minutes.
          startupProbe:
            grpc: {port: 8500}
            periodSeconds: 5
            failureThreshold: 120
          # This answers 200 only while the model can serve. Put your model's name in the path.
          readinessProbe:
            httpGet: {path: /v1/models/shop/metadata, port: rest}
            periodSeconds: 5
            timeoutSeconds: 3
          # A busy server is slow to answer, and a restart would only make that worse.
          livenessProbe:
            grpc: {port: 8500}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: zoo-models, readOnly: true}
---
apiVersion: v1
kind: Service
metadata:
  name: zoo-serving
  namespace: default
spec:
  selector: {app: zoo-serving}
  ports:
    - {name: grpc, port: 8500, targetPort: grpc}
    - {name: rest, port: 8501, targetPort: rest}
---
# The canaries have their own server, so that one that does not load cannot stop the other models.
# Leave out the rest of this file if you use no canaries.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: zoo-canaries
  namespace: default
spec:
  replicas: 1
  selector:
    matchLabels: {app: zoo-canaries}
  template:
    metadata:
      labels: {app: zoo-canaries}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
        prometheus.io/path: /monitoring/prometheus/metrics
    spec:
      containers:
        - name: serving
          image: tensorflow/serving:2.20.0
          args:
            - --model_config_file=/models/canaries.config
            - --model_config_file_poll_wait_seconds=5
            - --allow_version_labels_for_unavailable_models=true
            - --max_num_load_retries=0
            - --rest_api_timeout_in_ms=120000
            - --monitoring_config_file=/models/monitoring.config
            - --enable_grpc_healthcheck_service=true
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: rest, containerPort: 8501}
          readinessProbe:
            grpc: {port: 8500}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: zoo-models, readOnly: true}
---
apiVersion: v1
kind: Service
metadata:
  name: zoo-canaries
  namespace: default
spec:
  selector: {app: zoo-canaries}
  ports:
    - {name: grpc, port: 8500, targetPort: grpc}
    - {name: rest, port: 8501, targetPort: rest}
