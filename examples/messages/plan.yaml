name: checkout
description: The plan names one agent. It asks another for prices, and tells two more about the sale.
max_hops: 1
steps:
  sale:
    agent: cashier
    input: ${{ input }}
output: ${{ steps.sale.output }}
