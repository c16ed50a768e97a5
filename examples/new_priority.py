"""A new priority rule: a running mean of each TD error. Run `jamlab sweep new_priority.yaml` in this folder."""

from jamlab.algorithms import ADPERBuffer


class SmoothedBuffer(ADPERBuffer):
    memory = 0.5  # the share of the old priority that stays

    def priority(self, td_errors):
        old = self.priorities.values[self.last_slots]
        return self.memory * old + (1 - self.memory) * super().priority(td_errors)
