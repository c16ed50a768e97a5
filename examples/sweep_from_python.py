"""A sweep from Python: resumable, logged to MLflow, with a report."""

from jamlab.experiments import sweep

result = sweep(
    {
        "name": "discount",
        "env": {"id": "jamlab/ModeDecision-v0", "noise": 0.75},
        "algorithm": {"id": "sac-adper"},
        "steps": 2000,
        "seeds": 2,
        "sweep": {"algorithm.gamma": [0.8, 0.98]},
    }
)
for group in result["groups"]:
    print(group["params"], f"{group['iqm']:.2f} ({group['low']:.2f} to {group['high']:.2f})")
print(result["report"])
