# Every payment is archived without its card number, and a large one also goes to review.
project-id: my-project
ingress-subscription: ingress-subs

default:
  topic-name: default-topic

routing:
  - message-type: payment
    delay: 0s
    steps:
      - delete: [data.card]
      - set:
          data.email: sha256(data.email.lowerAscii())
      - send: archive
      - filter: data.cents > 100000
      - send: review

tests:
  - name: the card and the address never go out
    send:
      - data: {id: 18446744073709551615, cents: 250000, card: "4111111111111111", email: Payer@example.com}
        attributes: &payment {message-type: payment}
    expect:
      - topic: archive
        data: &redacted
          id: 18446744073709551615
          cents: 250000
          email: 252d4c6bbbb1b6436e4b86c5faaf27ed15e86a8cadfeadf205c8293c303eb548
      - {topic: review, data: *redacted}

  - name: a small payment is only archived
    send:
      - {data: {cents: 500, email: payer@example.com}, attributes: *payment}
    expect:
      - {topic: archive}

  - name: a body that cannot be redacted goes nowhere
    send:
      - {data: card=4111111111111111, attributes: *payment}
    expect:
      - {dead-letter: "step 1 (delete): the body is not JSON"}
