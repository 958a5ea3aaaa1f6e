name: yield
description: Find the yearly return of an investment from its cash flows, by improving a guess until it settles.
input_schema: {type: array, items: {type: number}, minItems: 2}
steps:
  solve:
    agent: rate-improver
    input:
      flows: ${{ input }}
      rate: ${{ previous.rate | default(0) }}
    repeat:
      until: ${{ output.change < 0.000001 }}
      max: 20
output: ${{ (100 * steps.solve.output.rate) | round(2) }}% a year
