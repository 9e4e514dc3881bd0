# All that the extender needs: it reads nodes and pods, and writes nothing.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: zoo-extender
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: zoo-extender
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: zoo-extender
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: zoo-extender
subjects:
  - kind: ServiceAccount
    name: zoo-extender
    namespace: kube-system
