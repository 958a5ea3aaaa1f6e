name: refund
description: Refund the unused part of a year's subscription. A person signs for anything over 50 dollars.
steps:
  refund:
    agent: refund-calculator
    input: ${{ input }}
  sign:
    when: ${{ steps.refund.output.cents > 5000 }}
    approval: Refund ${{ steps.refund.output.days }} unused days?
    input: ${{ steps.refund.output }}
    timeout: 24h
  credit:
    when: ${{ steps.sign.output.approved | default(true) }}
    agent: credit-writer
    input: ${{ steps.sign.output.value | default(steps.refund.output) }}
output: ${{ steps.credit.output | default("refused") }}
