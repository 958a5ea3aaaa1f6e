# A team with no code. The model "small" comes from the server's config.
name: roles
description: An analyst, a designer and a reviewer take an idea to a verdict.
budget: {tokens: 20000}
agents:
  analyst:
    model: small
    prompt: Say in one sentence what the users of this product need most.
  designer:
    model: small
    prompt: Propose in one sentence a design that meets this need.
  reviewer:
    model: small
    prompt: Decide whether to build this design or to revise it.
    output_schema: {enum: [build, revise]}
steps:
  analyse:
    agent: analyst
    input: ${{ input }}
  design:
    agent: designer
    input: ${{ steps.analyse.output }}
  review:
    agent: reviewer
    input: ${{ steps.design.output }}
output:
  need: ${{ steps.analyse.output }}
  design: ${{ steps.design.output }}
  verdict: ${{ steps.review.output }}
