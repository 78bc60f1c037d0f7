"""A pair on two hosts, which here are network namespaces."""

import pytest

from harness.hosts import NoNamespaces, network_of
from harness.split import check_moved, instance, pair_of, random_prompt, request_for


@pytest.mark.parametrize(
    ("mode", "settings"),
    [("pull", {}), ("pull", {"UCX_TLS": "all", "UCX_NET_DEVICES": "all"}), ("push", {"ESTAFET_KV_SECRET": "sesame"})],
)
def test_a_pair_across_hosts(tiny_model, reference, mode, settings):
    def side(role, host):
        env = {"VLLM_NIXL_SIDE_CHANNEL_HOST": host.address, **settings}
        return instance(tiny_model, role, mode=mode, host=host.address, prefix=host.prefix, env=env)

    body = request_for(random_prompt(2000))
    try:
        with network_of(2) as hosts, pair_of(side("kv_producer", hosts[0]), side("kv_consumer", hosts[1])) as pair:
            ticket = pair.ticket(body)
            assert ticket["remote_host"] == hosts[0].address
            reply = pair.redeem(body, ticket).json()
            assert pair.prefill.terminate() == 0
    except NoNamespaces as error:
        pytest.skip(str(error))
    check_moved(reply, body, reference)
