import time

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class LocalNodes(FakeMultiNodeProvider):
    """Ray's own cannot start a node whose type states its memory, as every type on AWS does."""

    def create_node_with_resources_and_labels(self, config, tags, count, resources, labels):
        time.sleep(25)  # machines take a while to come
        others = {name: amount for name, amount in resources.items() if name != "memory"}
        return super().create_node_with_resources_and_labels(config, tags, count, others, labels)
