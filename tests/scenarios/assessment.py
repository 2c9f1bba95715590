from scenarios import scenario
from scenarios.connectomes import write_connectomes


@scenario
def subgroups_and_classwise_sets(folder):
    write_connectomes(folder)
    return [
        'variables.sex.categories=["female", "male"]',
        "variables.age.range=[0, 120]",
        'evaluation.subgroups=["sex", "age"]',
        "evaluation.cuts.age=[40, 60]",
        "uncertainty.classwise=true",
    ]


@scenario
def ensemble_with_attention(folder):
    write_connectomes(folder)
    return [
        "model.kind=gat",
        "uncertainty.ensemble=2",
        "explanation.method=attention",
    ]
