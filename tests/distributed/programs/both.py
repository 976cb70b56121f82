"""The collectives and the main strategies, in one launch."""

from . import collectives, strategies

collectives.check.update({name: strategies.check[name] for name in ("data_parallel", "sharded", "on_a_mesh")})
collectives.check.main()
