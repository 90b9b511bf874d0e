"""The card profiles, for middleware that pins more than the usual 8 MiB."""

CARDS = ["connectx", "soft-roce"]


def use_card(sandbox, name):
    """Not even root can raise RLIMIT_MEMLOCK in most containers, so the profile lifts it."""
    profile = sandbox.home / f"{name}.profile"
    profile.write_text(f"base = {name}\ncap_ipc_lock = on\n")
    sandbox.environment["VERBENA_PROFILE"] = str(profile)
