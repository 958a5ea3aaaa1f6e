name: coding
description: Changes a Go project until its CI is green. The model "small" comes from the server's config.
budget: {calls: 20}
steps:
  code:
    agent: coder
    input: ${{ input }}
output: ${{ steps.code.output }}
