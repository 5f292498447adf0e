# ray job submit --runtime-env jobs/runtime-env.yaml -- tabray fit --config fit.yaml
format: 1
data: s3://my-bucket/flights
target: late
categorical: [flight]
out: s3://my-bucket/runs/fit
workers: 8  # a GPU each. The embeddings are sharded over them, or go to servers if too large
