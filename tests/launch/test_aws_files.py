"""The launcher's first steps for cluster.yaml, against a mock of AWS on loopback."""

import yaml

from tests.jobs import CHECKOUT
from tests.s3 import s3_server


def test_only_ssh_is_open_and_every_node_has_its_role_and_resources(tmp_path, monkeypatch):
    import boto3
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
    from ray.autoscaler._private.util import prepare_config

    monkeypatch.setenv("HOME", str(tmp_path))  # for the key pair that it makes
    monkeypatch.setenv("MOTO_IAM_LOAD_MANAGED_POLICIES", "true")
    with s3_server(tmp_path):
        aws = boto3.Session()
        aws.client("cloudformation").create_stack(
            StackName="tabray",
            TemplateBody=(CHECKOUT / "jobs" / "aws-roles.yaml").read_text(),
            Parameters=[{"ParameterKey": "Bucket", "ParameterValue": "my-bucket"}],
            Capabilities=["CAPABILITY_NAMED_IAM"],
        )
        config = prepare_config(yaml.safe_load((CHECKOUT / "cluster.yaml").read_text()))
        config = AWSNodeProvider.fillout_available_node_types_resources(config)
        types = AWSNodeProvider.bootstrap_config(config)["available_node_types"]
        nodes = [kind["node_config"] for kind in types.values()]
        ids = sorted({group for node in nodes for group in node["SecurityGroupIds"]})
        (group,) = aws.client("ec2").describe_security_groups(GroupIds=ids)["SecurityGroups"]
        profiles = aws.client("iam").list_instance_profiles()["InstanceProfiles"]
    from_outside = [
        rule for rule in group["IpPermissions"] if rule["IpRanges"] or rule["Ipv6Ranges"]
    ]
    assert [(rule["FromPort"], rule["ToPort"]) for rule in from_outside] == [(22, 22)]
    named = {node["IamInstanceProfile"]["Name"] for node in nodes}
    assert named == {profile["InstanceProfileName"] for profile in profiles if profile["Roles"]}
    resources = {name: kind["resources"] for name, kind in types.items()}
    assert (resources.pop("head")["CPU"], resources["gpu"]["GPU"]) == (0, 4)
    assert all(amounts["CPU"] and amounts["memory"] for amounts in resources.values())
