"""How a suite refuses to report a figure for work that was done wrong."""

from .servers import Server


class WrongAnswer(Exception):
    pass


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongAnswer(f"{what}: {found!r:.80} instead of {wanted!r:.80}")


def expect_rows(server: Server, relation: str, rows: int) -> None:
    expect(f"the rows of {relation}", server.value(f"SELECT count(*) FROM {relation}"), rows)


def expect_maintained(server: Server, stream: str, query: str) -> None:
    """The derived stream holds what its query gives when it is run afresh."""
    for first, second in ((f"TABLE {stream}", query), (query, f"TABLE {stream}")):
        differing = server.value(f"SELECT count(*) FROM (({first}) EXCEPT ALL ({second})) d")
        expect(f"the rows in which {stream} differs from its query", differing, 0)


def expect_balanced(server: Server, transactions: int) -> None:
    """pgbench's tables show that many whole transactions of its default script."""
    expect_rows(server, "pgbench_history", transactions)
    moved = server.value("SELECT sum(delta) FROM pgbench_history")
    for table in ("accounts", "tellers", "branches"):
        expect(f"the {table}' balance", server.value(f"SELECT sum({table[0]}balance) FROM pgbench_{table}"), moved)
