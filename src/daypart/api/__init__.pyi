from daypart._exports import *  # noqa: F403
