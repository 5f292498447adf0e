import time

from huggingface_hub import snapshot_download

from tabray.features.pretrained import DEFAULT_MODELS

for name in DEFAULT_MODELS.values():
    for seconds in (2, 5, 10, 20, 30, 60, None):  # the Hub may fail a request now and then
        try:
            snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
            break
        except OSError:
            if seconds is None:
                raise
            time.sleep(seconds)
