from scenarios import scenario
from scenarios.connectomes import write_connectomes


@scenario
def with_a_census(folder):
    write_connectomes(folder)
    variables = ["variables.age.range=[0, 100]", 'variables.sex.categories=["female", "male"]']
    return ["census=true", "include.age.least=18", *variables]
