name: newsroom
description: Four frameworks and a Go agent write an article, under one budget.
input_schema: {type: string}
budget: {tokens: 40000, calls: 8}
steps:
  facts:
    agent: researcher
    input: ${{ input }}
  article:
    agent: author
    input: ${{ steps.facts.output }}
  chinese:
    agent: translator
    input: ${{ steps.article.output }}
  headline:
    agent: headliner
    input: ${{ steps.article.output }}
  length:
    agent: measurer
    input: ${{ steps.article.output }}
