# ray job submit --runtime-env jobs/runtime-env.yaml -- tabray search --config search.yaml
format: 1
data: s3://my-bucket/flights
target: late
categorical: [flight]
out: s3://my-bucket/runs/search
space: default
budget: 3600
resume: true  # so that submitting it again goes on from where it stopped
