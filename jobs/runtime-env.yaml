# For `ray job submit`, from the checkout's root. tabray itself is on the nodes already.
# The job runs in a copy of this folder, so its job files and search spaces go by their bare names.
working_dir: jobs
excludes: [benchmarks]
env_vars:
  PYTHONUNBUFFERED: "1"
  # For an S3 server of your own:
  # AWS_ENDPOINT_URL: https://s3.example.com
