"""A pair on two hosts, which here are network namespaces."""

import pytest

from harness.hosts import NoNamespaces, network_of
from harness.split import check_moved, instance, pair_of, random_prompt, request_for


@pytest.mark.parametrize(("mode", "transports"), [("pull", None), ("pull", "tcp"), ("push", "tcp")])
def test_a_pair_across_hosts(tiny_model, reference, mode, transports):
    def side(role, host):
        env = {"VLLM_NIXL_SIDE_CHANNEL_HOST": host.address, "UCX_TLS": transports}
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
