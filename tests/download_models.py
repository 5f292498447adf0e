from huggingface_hub import snapshot_download

from tabray.features.pretrained import DEFAULT_MODELS

for name in DEFAULT_MODELS.values():
    snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
