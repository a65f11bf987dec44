"""An agent in Python. Copy this folder into agents/, and harness_agent.py into the copy."""

import harness_agent

# What is slow to load belongs here: a resident agent does it once.
DECELERATION = harness_agent.config().get("deceleration_mps2", 5)


def stopping_distance(speed_kph, reaction_sec=1):
    speed = speed_kph / 3.6
    return {"metres": round(speed * reaction_sec + speed**2 / (2 * DECELERATION), 1)}


if __name__ == "__main__":
    harness_agent.run(stopping_distance, unpack=True, health=lambda: DECELERATION > 0)
