"""Why a kernel's results cannot be had."""


class Obstacle(Exception):
    """Its text is for the user, as a clause that can follow "because"."""
