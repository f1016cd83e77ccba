"""Each agent for one run, written plainly: autograd and torch.optim.Adam, or dense numpy."""

from copy import deepcopy

import numpy as np
import torch
from torch import nn
from torch.nn.functional import mse_loss


def mlp(weights, name):
    layers = []
    for key, array in weights.items():
        if key.startswith(f"{name}."):
            layer = nn.Linear(array.shape[0] - 1, array.shape[1])
            layer.bias.data, layer.weight.data = torch.tensor(array[0]), torch.tensor(array[1:].T.copy())
            layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def arrays(net, name):
    return {
        f"{name}.{i}": torch.cat([layer.bias[None], layer.weight.T]).detach().numpy()
        for i, layer in enumerate(net[::2])
    }


def descend(optimiser, loss):
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


class Neural:
    """Draws from `streams` in the order that the batched agent does."""

    def __init__(self, task, params, weights, streams):
        self.task, self.params, self.streams = task, params, streams
        self.replay, self.added, self.updates = {}, 0, 0
        self.build(weights)

    def scaled(self, states):
        return torch.tensor(self.task.scaling.apply(states))

    def learn(self, state, action, reward, next_state, terminated, truncated):
        self.replay[self.added % self.params["buffer_size"]] = (state, action, reward, next_state, terminated)
        self.added += 1
        if self.added >= self.params["warmup"]:
            picks = (self.streams.uniform(self.params["batch_size"])[0] * len(self.replay)).astype(int)
            s, a, r, s2, ended = map(np.array, zip(*(self.replay[pick] for pick in picks), strict=True))
            self.updates += 1
            self.update(
                self.scaled(s), torch.tensor(a), torch.tensor(r), self.scaled(s2), torch.tensor(~ended)
            )


class Dqn(Neural):
    def build(self, weights):
        self.q, self.target = mlp(weights, "q"), mlp(weights, "q")
        self.adam = torch.optim.Adam(self.q.parameters(), self.params["lr"])

    def act(self, state):
        explore, choice = self.streams.uniform(2)[0]
        values = self.q(self.scaled(state))
        return int(choice * len(values)) if explore < self.params["epsilon"] else int(values.argmax())

    def update(self, s, a, r, s2, goes_on):
        targets = r + self.params["gamma"] * goes_on * self.target(s2).max(1).values.detach()
        descend(self.adam, mse_loss(self.q(s).gather(1, a[:, None])[:, 0], targets))
        if self.updates % self.params["target_period"] == 0:
            self.target = deepcopy(self.q)

    def weights(self):
        return arrays(self.q, "q")


class Td(Neural):
    def build(self, weights):
        self.v = mlp(weights, "v")
        self.adam = torch.optim.Adam(self.v.parameters(), self.params["lr"])
        self.centre, self.radius = float(self.task.scaling.centre[0]), float(self.task.scaling.radius[0])

    def predict(self, scaled):
        return (self.v(scaled).detach() * self.radius + self.centre) / (1 - self.task.gamma)

    def act(self, state):
        return self.predict(self.scaled(state)).numpy()

    def update(self, s, a, r, s2, goes_on):
        returns = r + self.task.gamma * goes_on * self.predict(s2)[:, 0]
        descend(
            self.adam,
            mse_loss(self.v(s)[:, 0], (returns * (1 - self.task.gamma) - self.centre) / self.radius),
        )

    def weights(self):
        return arrays(self.v, "v")


class Sac(Neural):
    def build(self, weights):
        self.actor = mlp(weights, "actor")
        self.critics = nn.ModuleList([mlp(weights, "critic1"), mlp(weights, "critic2")])
        self.targets = deepcopy(self.critics)
        self.log_alpha = torch.tensor(weights["temperature.0"], requires_grad=True)
        groups = (self.actor.parameters(), self.critics.parameters(), [self.log_alpha])
        self.adams = [torch.optim.Adam(group, self.params["lr"]) for group in groups]
        self.low, self.high = map(torch.tensor, (self.task.action_space.low, self.task.action_space.high))

    def draw(self, s):
        mean, log_std = self.actor(s).chunk(2, -1)
        normal = torch.distributions.Normal(mean, log_std.clamp(-5, 2).exp())
        raw = mean + normal.scale * torch.tensor(self.streams.normal(mean.numel())).view(mean.shape)
        return raw.tanh(), (normal.log_prob(raw) - torch.log(1 - raw.tanh() ** 2 + 1e-6)).sum(-1)

    def act(self, state):
        return (
            (self.low + (self.draw(self.scaled(state))[0] + 1) / 2 * (self.high - self.low)).detach().numpy()
        )

    def update(self, s, a, r, s2, goes_on):
        def values(critics, s, a):
            return [critic(torch.cat([s, a], 1))[:, 0] for critic in critics]

        learned = self.params["temperature"] == "auto"
        alpha = self.log_alpha.exp().item() if learned else self.params["temperature"]
        with torch.no_grad():
            a2, log_p2 = self.draw(s2)
            soft = torch.minimum(*values(self.targets, s2, a2)) - alpha * log_p2
            targets = r + self.params["gamma"] * goes_on * soft
        a = 2 * (a - self.low) / (self.high - self.low) - 1
        descend(self.adams[1], sum(mse_loss(q, targets) for q in values(self.critics, s, a)))
        a, log_p = self.draw(s)
        descend(self.adams[0], (alpha * log_p - torch.minimum(*values(self.critics, s, a))).mean())
        if learned:
            descend(self.adams[2], -(self.log_alpha * (log_p.detach() - len(self.low))).mean())
        for target, critic in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
            target.data += self.params["tau"] * (critic.data - target.data)

    def weights(self):
        critics = arrays(self.critics[0], "critic1") | arrays(self.critics[1], "critic2")
        return arrays(self.actor, "actor") | critics | {"temperature.0": self.log_alpha.detach().numpy()}


class Sarsa:
    """`tiles(state)` gives the first weight of each active tile."""

    def __init__(self, task, params, weights, streams, tiles):
        self.params, self.streams, self.tiles, self.choices = params, streams, tiles, task.action_space.n
        self.w, self.z = weights["tiles"].astype(float), np.zeros(len(weights["tiles"]))

    def q(self, state):
        return self.params["initial_value"] + self.w[
            self.tiles(state)[:, None] + np.arange(self.choices)
        ].sum(0)

    def policy(self, state):
        q, epsilon, temperature = self.q(state), self.params["epsilon"], self.params["temperature"]
        odds = np.exp((q - q.max()) / temperature) if temperature else q == q.max()
        return (1 - epsilon) * odds / odds.sum() + epsilon / self.choices

    def act(self, state):
        return np.searchsorted(np.cumsum(self.policy(state)), self.streams.uniform(1)[0, 0], "right")

    def learn(self, state, action, reward, next_state, terminated, truncated):
        expected = 0 if terminated else self.policy(next_state) @ self.q(next_state)
        error = reward + self.params["gamma"] * expected - self.q(state)[action]
        self.z[self.tiles(state) + action] = 1
        self.w += self.params["lr"] / self.params["tilings"] * error * self.z
        self.z *= 0 if terminated or truncated else self.params["gamma"] * self.params["lambda"]
        self.z[self.z < 1e-3] = 0

    def weights(self):
        return {"tiles": self.w}
