"""The network's dynamics, on arrays: the single and the vector environment both call them."""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from gymnasium.error import InvalidAction
from numpy.typing import NDArray

from jamlab.envs.uav_network import links, step_kernel
from jamlab.envs.uav_network.actions import ActionSet, build_rules
from jamlab.envs.uav_network.information import (
    GAMMA_SHAPE,
    Floats,
    Indices,
    Measure,
    angle_information,
    ranging_information,
)
from jamlab.envs.uav_network.jammers import build_machine
from jamlab.envs.uav_network.observation import build_sight, sighted_ghz
from jamlab.envs.uav_network.scenario import Scenario


class State(NamedTuple):
    """One entry per mission. This is the whole Markov state; `Network.seen` gives what the radar sees of it."""

    situation: Indices
    relay: Indices
    move_class: Indices


class Outcome(NamedTuple):
    state: State
    reward: Floats
    ended: NDArray[np.bool_]
    action: Indices  # as carried out: a forbidden move may have been redirected
    information: Floats


class Network:
    """One task in one scenario with one action set. Every table is indexed by situation and action.

    A situation numbers the step and both jammers' states, with the step as the slowest digit. In a mission's
    `State`, a still slower digit holds the backlog of frequencies that the radar has yet to see. An observed situation
    numbers the step and both sightings. With both jammers in view, all three are the same number.
    """

    def __init__(self, scenario: Scenario, task: str, actions: ActionSet, reward: str) -> None:
        self.scenario, self.task, self.actions, self.reward = scenario, task, actions, reward
        self.steps = scenario.steps
        self.per_cell = actions.per_cell
        self.start_cell = actions.relay_x.index(scenario.relay.start_x)
        self.rules = build_rules(scenario.relay, len(actions.relay_x), self.steps)
        self.swarms = links.place_swarms(scenario, task, actions)
        self.jammers = first, second = (
            build_machine(scenario.jammer1, actions.transmit_ghz, self.steps),
            build_machine(scenario.jammer2, actions.forward_ghz, self.steps),
        )
        self.per_step = first.states * second.states
        self.situations = self.steps * self.per_step
        self.first_situations = np.add.outer(first.first * second.states, second.first).ravel()

        watched = list(zip(scenario.jammers, self.jammers, strict=True))
        self.in_view = all(jammer.seen_after == 0 for jammer in scenario.jammers)
        self.sight = build_sight(*watched[0]).beside(build_sight(*watched[1]))
        self.sighted_ghz = [sighted_ghz(*pair) for pair in watched]
        self.sightings = len(self.sight.implied)

        # A cue is what the jammers hear of an action. It is all that the next situation depends on.
        levels = actions.levels(np.arange(actions.size))
        self.cue = (
            levels["transmit_ghz"] % first.levels_heard * second.levels_heard
            + levels["forward_ghz"] % second.levels_heard
        )
        joint = first.successors[:, None, :, None, :, None] * second.states + second.successors[:, None, :, None, :]
        # The jammers' next joint state, by joint state, cue and equally likely branch.
        self.successors = joint.reshape(self.per_step, first.levels_heard * second.levels_heard, -1)
        self._class_edges = np.cumsum(self.rules.class_probabilities)[:-1]

    def __reduce__(self) -> tuple[Any, ...]:
        # Copies and checkpoints hold the recipe, not the tables.
        return build_network, (self.scenario, self.task, self.actions, self.reward)

    @cached_property
    def sir(self) -> tuple[Floats, ...]:
        """Each swarm's mean SIR."""
        frequencies = [machine.frequency_ghz for machine in self.jammers]
        return tuple(links.sir_table(self.scenario, swarm, self.actions, *frequencies) for swarm in self.swarms)

    @cached_property
    def width_deg(self) -> Floats:
        """The realised width of swarm 2's beam, by action."""
        widths = [links.realised_width(self.scenario.array, count) for count in self.swarms[1].elements_on]
        return np.resize(widths, self.actions.size)

    @cached_property
    def information(self) -> Measure:
        """The paper's equations 19 and 20. Its Algorithm 1 contradicts the latter, which we follow."""
        scenario, (first, second) = self.scenario, self.sir
        if self.task == "ranging":
            square, linear = ranging_information(first) + ranging_information(second), self._zeros()
        else:
            square, linear = ranging_information(first), angle_information(second, self.width_deg)
        return Measure(square, linear, getattr(scenario, self.task).log_floor, scenario.log_span, scenario.fluctuation)

    @cached_property
    def rewarded(self) -> Measure:
        if self.reward == "information":
            return self.information
        scale = self.scenario.sir_reward
        return Measure(self._zeros(), np.add(*self.sir), scale.log_floor, scale.log_span, self.scenario.fluctuation)

    def start(self, count: int, random: np.random.Generator) -> State:
        situation = self.first_situations[random.integers(len(self.first_situations), size=count)]
        return State(situation, np.full(count, self.start_cell), self._draw_classes(count, random))

    def advance(self, state: State, asked: Indices, random: np.random.Generator) -> Outcome:
        """One step of every mission. A mission that ends keeps its last situation."""
        count, branches, law = len(asked), self.successors.shape[2], self.scenario.fluctuation
        echo = random.gamma(GAMMA_SHAPE[law], 1 / GAMMA_SHAPE[law], count) if law else np.ones(count)
        branch = random.integers(branches, size=count) if branches > 1 else np.zeros(count, np.int64)
        late = len(self.sight.next_backlog) > 1
        backlog, row = np.divmod(state.situation, self.situations) if late else (0, state.situation)
        try:
            situation, relay, *results = step_kernel.advance(*self._step_tables, row, *state[1:], asked, echo, branch)
        except IndexError:
            raise InvalidAction(f"actions run from 0 to {self.actions.size - 1}, not {asked}") from None
        if late:
            following = np.where(situation == row, backlog, self.sight.next_backlog[backlog, row % self.per_step])
            situation += following * self.situations
        return Outcome(State(situation, relay, self._draw_classes(count, random)), *results)

    def seen(self, state: State) -> State:
        """The state with its observed situation."""
        if self.in_view:
            return state
        backlog, step, jammers = np.unravel_index(
            state.situation, (len(self.sight.sighting), self.steps, self.per_step)
        )
        return state._replace(situation=step * self.sightings + self.sight.sighting[backlog, jammers])

    def observe(self, state: State, with_mask: bool) -> dict[str, NDArray[Any]]:
        """The observations of a state that is `seen`."""
        observations: dict[str, NDArray[Any]] = dict(zip(State._fields, map(np.ndarray.copy, state), strict=True))
        if with_mask:
            cells = self.rules.allowed[state.relay, state.move_class]
            observations["action_mask"] = cells.view(np.int8).repeat(self.per_cell, axis=1)
        return observations

    def jammer_ghz(self, situation: Indices) -> tuple[Floats, Floats]:
        first, second = self.jammers
        digits = self.steps, first.states, second.states
        step, first_state, second_state = np.unravel_index(situation % self.situations, digits)
        return first.frequency_ghz[step, first_state], second.frequency_ghz[step, second_state]

    @cached_property
    def _step_tables(self) -> tuple[Any, ...]:
        information, rewarded = self.information, self.rewarded
        moves = self.rules.destination, self.rules.cost, self.cue, self.successors
        values = information.square, information.linear, rewarded.square, rewarded.linear
        return *moves, *values, rewarded.log_floor, rewarded.log_span

    def _draw_classes(self, count: int, random: np.random.Generator) -> Indices:
        return self._class_edges.searchsorted(random.random(count), side="right")

    def _zeros(self) -> Floats:
        return np.zeros((self.situations, self.actions.size))


@lru_cache(maxsize=4)
def build_network(scenario: Scenario, task: str, actions: ActionSet, reward: str) -> Network:
    """Environments, evaluators and learners of one experiment share one set of tables."""
    return Network(scenario, task, actions, reward)
