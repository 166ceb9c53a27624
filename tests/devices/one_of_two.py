"""One of two processes, joined over loopback: python -m tests.devices.one_of_two PORT NUMBER"""

import sys
from functools import partial

import jax
import numpy as np
from jax._src.lib import _jax
from jax.sharding import NamedSharding

from jaxsmo import fit_svc
from tests.devices.cases import GAMMA, assert_solves, data, fit, sweep_scores
from tests.oracle import rbf

N = 2000


def join(port, number):
    # JAX has no setting for this, and would listen on the address of the machine's name.
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.distributed.initialize(
        coordinator_address=f"127.0.0.1:{port}",
        coordinator_bind_address=f"127.0.0.1:{port}",
        num_processes=2,
        process_id=number,
        local_device_ids=[0],
        cluster_detection_method="deactivate",
        initialization_timeout=120,
    )


def main(port, number):
    join(port, number)
    X, y, weight = data(N)
    by_rows = NamedSharding(jax.make_mesh((2,), ("rows",)), jax.P("rows"))
    own = slice(number * N // 2, (number + 1) * N // 2)
    rows, targets = (jax.make_array_from_process_local_data(by_rows, np.float32(x[own])) for x in (X, y))

    model = fit("svc", rows, targets, weight)
    assert_solves("svc", model, N)
    assert [part.data.shape for part in model.X.addressable_shards] == [(N // 2, 5)]
    np.testing.assert_allclose(model.decision_function(rows), rbf(X, X, GAMMA) @ model.coef + model.b, atol=1e-10)
    np.testing.assert_allclose(fit_svc(rows, y > 0).kernel.gamma, 1 / (5 * X.var()), rtol=1e-12)
    print(*sweep_scores(None))
    jax.distributed.shutdown()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
