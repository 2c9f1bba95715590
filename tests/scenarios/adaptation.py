from scenarios import scenario
from scenarios.connectomes import write_connectomes

VARIABLES = ["variables.age.range=[0, 100]", 'variables.sex.categories=["female", "male"]']


@scenario
def connectome_harmonised(folder):
    """Every site figure, with a site that only tests."""
    write_connectomes(folder)
    return [
        *VARIABLES,
        "adaptation.features=combat",
        'adaptation.covariates=["age", "sex", "diagnosis"]',
        "adaptation.states=mmd",
        "adaptation.labels=true",
        'consortium.test_only=["site3"]',
    ]


@scenario
def connectome_scaffold_and_adversary(folder):
    write_connectomes(folder)
    return [
        "privacy.noise=site",
        "strategy.kind=scaffold",
        "model.kind=gcn",
        "adaptation.states=node_adversarial",
    ]
