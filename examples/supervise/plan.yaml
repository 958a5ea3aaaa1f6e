name: factorise
description: Find a number's prime factors. What to do in each round depends on what the last one found.
input_schema: {type: integer, minimum: 2, maximum: 1000000000000}
steps:
  primes:
    supervise:
      agent: factor-lead
      allow: [factor-finder]
      max_rounds: 10
    input: ${{ input }}
output: ${{ steps.primes.output }}
