# One training run on two workers. See docs/scaling.md.
# Set the image to one of yours that has zoo installed. The claim `zoo-runs` gets the run directory.
apiVersion: batch/v1
kind: Job
metadata:
  name: zoo-training
  namespace: default
spec:
  # For more workers, raise both numbers, and list each worker in TF_CONFIG.
  completions: 2
  parallelism: 2
  completionMode: Indexed
  # If a worker dies, the others stop too. All are started again, and resume from the checkpoint.
  backoffLimit: 12
  podReplacementPolicy: Failed
  template:
    metadata:
      labels: {app: zoo-training}
    spec:
      subdomain: zoo-training
      restartPolicy: Never
      # The time to save a checkpoint when a pod is evicted.
      terminationGracePeriodSeconds: 120
      containers:
        - name: worker
          image: your-registry/zoo
          command: [zoo, train, --gin_file=routing/default, --run_dir=/runs/fleet]
          env:
            - name: INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: TF_CONFIG
              value: >-
                {"cluster": {"worker": ["zoo-training-0.zoo-training:7000", "zoo-training-1.zoo-training:7000"]},
                "task": {"type": "worker", "index": $(INDEX)}}
          resources:
            requests: {cpu: "2", memory: 4Gi}
          volumeMounts:
            - {name: runs, mountPath: /runs}
      volumes:
        - name: runs
          persistentVolumeClaim: {claimName: zoo-runs}
---
# This gives each worker a name in the cluster's DNS.
apiVersion: v1
kind: Service
metadata:
  name: zoo-training
  namespace: default
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: zoo-training}
---
# A worker runs code for anyone who reaches its port, so only the other workers may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: zoo-training
  namespace: default
spec:
  podSelector:
    matchLabels: {app: zoo-training}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: zoo-training}
