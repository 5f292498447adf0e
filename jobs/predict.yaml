# ray job submit --runtime-env jobs/runtime-env.yaml -- tabray predict --config predict.yaml
format: 1
run: s3://my-bucket/runs/search
data: s3://my-bucket/flights
out: s3://my-bucket/scores.parquet
keep: [tailnum]
