"""Reproduce "Radar Anti-Jamming Performance Evaluation Based on Logistic Fusion of Multi-Stage SIR Information"."""

from jamlab.reproduction import Job, fusion_accuracy, fusion_examples, fusion_kernels, fusion_verdicts
from jamlab.reproduction.claims import Findings


def run(job: Job) -> Findings:
    """Check the paper's claims, and add what jamlab's own method and verdict do beyond them."""
    findings = Findings("Logistic fusion of multi-stage SIR information")
    fusion_examples.single_stage(job, findings)
    fusion_kernels.compare(job, findings)
    fusion_examples.three_stages(job, findings)
    fusion_accuracy.rmse_study(job, findings)
    fusion_accuracy.against_the_field_alone(job, findings)
    fusion_accuracy.other_designs(job, findings)
    fusion_verdicts.shares(job, findings)
    return findings
