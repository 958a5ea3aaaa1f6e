name: expenses
description: Add up expenses in dollars. Without a direct rate, go through the euro; without that, go on and say so.
memory:
  knowledge: {space: rates}
steps:
  convert:
    for_each: ${{ input }}
    agent: converter
    input: ${{ item }}
    on_failure:
      - agent: cross-converter
      - continue
output:
  dollars: ${{ steps.convert.output | select | sum }}
  missing: ${{ steps.convert.error | map(attribute="message") | list }}
