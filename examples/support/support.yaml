name: support
description: A shop's assistant, in Chinese and English.
conversation:
  expire: 90d
input_schema: {type: string, maxLength: 4000}
agents:
  router:
    model: small
    max_tokens: 100
    prompt: |
      Classify the customer's last message to a shop.
      `intent` is `refund` if they want their money back, `status` if they ask about an order, and otherwise `other`.
      `language` is the one that they write in.
      `order` is the number of the order that they mean, such as A1001, or null if the conversation does not say.
    output_schema:
      type: object
      properties:
        intent: {enum: [status, refund, other]}
        language: {enum: [en, zh]}
        order: {type: [string, "null"]}
      required: [intent, language, order]
      additionalProperties: false
  clerk:
    model: small
    max_tokens: 400
    prompt: |
      You are a tea shop's assistant. Reply briefly to the customer's last message, in plain text and in their language.
      The last system message has the shop's records. Say nothing about an order or a refund that is not in them.
steps:
  route:
    agent: router
    input: {messages: "${{ conversation.messages }}"}
  ask:
    when: ${{ steps.route.output.intent != "other" and not steps.route.output.order }}
    question: ${{ "请问您的订单号是多少？" if steps.route.output.language == "zh" else "What is your order number?" }}
  # The customer comes from the token, so no message and no model can reach another customer's order.
  order:
    when: ${{ steps.route.output.intent != "other" }}
    tool: find_order
    input:
      customer: ${{ task.user }}
      mention: ${{ (steps.route.output.order or steps.ask.output) | string }}
  refund:
    when: ${{ steps.route.output.intent == "refund" and steps.order.output.refundable | default(false) }}
    tool: refund
    input:
      customer: ${{ task.user }}
      number: ${{ steps.order.output.number }}
      cents: ${{ steps.order.output.cents }}
    on_failure: continue
  records:
    after: route
    value:
      order: ${{ steps.order.output }}
      refund: ${{ steps.refund.output or steps.refund.error.code | default(null) }}
  reply:
    agent: clerk
    input:
      messages: '${{ conversation.messages + [{"role": "system", "content": steps.records.output | tojson}] }}'
output: ${{ steps.reply.output }}
