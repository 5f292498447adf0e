# A search on Kubernetes, with KubeRay 1.6 or later: `kubectl apply --filename rayjob.yaml`.
# See docs/cluster.md. This file has not been run on Kubernetes.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tabray-search
spec:
  # Each --nodes repeats a group below, since Ray does not tell a job how far it may grow.
  entrypoint: >-
    tabray search s3://my-bucket/flights --target late --categorical flight
    --budget 3600 --resume --out s3://my-bucket/runs/search
    --nodes count=8,cpus=15,gb=56
    --nodes count=4,cpus=7,gpus=1,gb=28
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}

    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # it runs the command, and none of the work
      template:
        spec:
          serviceAccountName: &account tabray  # which may read and write the bucket
          restartPolicy: Never
          containers:
            - name: ray
              image: &image registry.example.com/tabray:0.1.0
              resources:
                limits: {cpu: "3", memory: 12G}

    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: *account
            restartPolicy: Never
            containers:
              - name: ray
                image: *image
                resources:
                  limits: {cpu: "15", memory: 56G}

      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: *account
            restartPolicy: Never
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray
                image: *image
                resources:
                  limits: {cpu: "7", memory: 28G, nvidia.com/gpu: "1"}
