# The configuration of a second kube-scheduler, for the pods that set `schedulerName: zoo`.
# To use the extender for all pods instead, add `percentageOfNodesToScore` and `extenders` to the
# configuration of your default scheduler.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: false  # so run one copy
profiles:
  - schedulerName: zoo
percentageOfNodesToScore: 100  # Otherwise the extender sees only some of a large cluster's nodes.
extenders:
  - urlPrefix: http://127.0.0.1:8888
    prioritizeVerb: prioritize
    weight: 100  # This outweighs the built-in scores, preferred affinities among them.
    nodeCacheCapable: true  # Only the nodes' names are sent.
    httpTimeout: 1s
    ignorable: true  # If the extender fails or is slow, the pod is scheduled without it.
