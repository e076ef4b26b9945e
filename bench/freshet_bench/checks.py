"""How a suite refuses to report a figure for work that was done wrong."""


class WrongAnswer(Exception):
    pass


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongAnswer(f"{what}: {found!r:.80} instead of {wanted!r:.80}")
