name: estimate
description: How many days will a job take, given how long it took before? Each side gives ground, round by round.
input_schema: {type: array, items: {type: integer}, minItems: 1}
steps:
  estimate:
    debate:
      agents: [optimist, pessimist]
      judge: estimate-judge
      max_rounds: 4
    input: ${{ input }}
output:
  days: ${{ steps.estimate.output.verdict }}
  converged: ${{ steps.estimate.output.converged }}
  claims: ${{ steps.estimate.output.transcript | map(attribute="output") | list }}
