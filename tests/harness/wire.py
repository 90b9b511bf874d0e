"""The cases that cannot apply with `--link wire`. All others must pass there."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Exemption:
    test: str
    reason: str


EXEMPTIONS = {
    "verbs/test_crashes": Exemption(
        "the_survivor_of_two_way_traffic_runs_out_of_retries",
        "a process that is killed while it executes a packet fails that QP at once, with a flush",
    ),
    "verbs/test_fabric": Exemption("no_ip_socket_is_opened", "packets need a UDP socket"),
    "verbs/test_one_sided": Exemption(
        "a_target_stopped_inside_a_verb_holds_nothing_up",
        "a process that is stopped while it reads its host's packets holds them up",
    ),
}
