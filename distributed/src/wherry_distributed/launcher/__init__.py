"""`wherry launch`.

    launcher ── a pipe, ssh, or a Ray actor ──> an agent on each host ──> the ranks

Everything between them travels on standard input and output, MPI's start-up included, so the launcher opens no port.
When a link breaks, whatever is behind it ends.
"""
