"""What a program asks before it chooses its device. This version of Wherry runs on the CPU only."""


def is_available() -> bool:
    return device_count() > 0


def device_count() -> int:
    return 0


def manual_seed_all(seed: int) -> None:
    """Seeds the generator of every GPU, of which there are none."""


manual_seed = manual_seed_all
