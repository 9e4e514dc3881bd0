# The configuration of a second kube-scheduler, for the pods that set `schedulerName: zoo`.
# To use the extender for all pods instead, copy these settings to your default scheduler.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: false  # so run one copy
profiles:
  - schedulerName: zoo
    plugins:
      score:
        # Preferences keep their usual ratio of 3 to 2, but one point of theirs outweighs the extender.
        enabled:
          - {name: TaintToleration, weight: 60000}
          - {name: NodeAffinity, weight: 40000}
          - {name: InterPodAffinity, weight: 40000}
          - {name: PodTopologySpread, weight: 40000}
        disabled:
          - {name: NodeResourcesBalancedAllocation}
    pluginConfig:
      - name: NodeResourcesFit  # This decides while the extender is down, or gives no advice.
        args:
          scoringStrategy:
            type: MostAllocated
            resources:
              - {name: cpu, weight: 1}
              - {name: memory, weight: 1}
              - {name: nvidia.com/gpu, weight: 10}
              - {name: amd.com/gpu, weight: 10}
percentageOfNodesToScore: 100  # Otherwise the extender sees only some of a large cluster's nodes.
extenders:
  - urlPrefix: http://127.0.0.1:8888
    prioritizeVerb: prioritize
    weight: 100  # This outweighs the scores for resources and images.
    nodeCacheCapable: true  # Only the nodes' names are sent.
    httpTimeout: 1s
    ignorable: true  # If the extender fails or is slow, the pod is scheduled without it.
