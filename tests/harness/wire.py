"""The cases that cannot apply with `--link wire`. All others must pass there."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Exemption:
    test: str
    reason: str


EXEMPTIONS = {
    "verbs/test_fabric": Exemption("no_ip_socket_is_opened", "packets need a UDP socket"),
    "verbs/test_one_sided": Exemption(
        "a_target_stopped_inside_a_verb_holds_nothing_up",
        "a process that is stopped in one of its own QP's packets holds up that QP",
    ),
}
