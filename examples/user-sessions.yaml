# One message for each visit: the pages that a user saw, sent after 30 quiet minutes or when they sign out.
project-id: my-project
ingress-subscription: ingress-subs

default:
  topic-name: default-topic

routing:
  - message-type: page-view
    topic-name: sessions
    steps:
      - set: {data: data.page}
      - window: {type: session, size: 30m, format: json}
      - set: {data: "{'user': attributes['aggregation-id'], 'pages': data}"}

tests:
  - name: a quiet half hour ends a session
    send:
      - {at: 0m, data: {page: /}, attributes: &one {message-type: page-view, aggregation-id: user-1}}
      - {at: 5m, data: {page: /help}, attributes: {message-type: page-view, aggregation-id: user-2}}
      - {at: 29m, data: {page: /cart}, attributes: *one}
      - {at: 60m, data: {page: /pay}, attributes: *one}
    expect:
      - {at: 35m, topic: sessions, data: {user: user-2, pages: [/help]}}
      - {at: 59m, topic: sessions, data: {user: user-1, pages: [/, /cart]}}
      - {at: 90m, topic: sessions, data: {user: user-1, pages: [/pay]}}

  - name: a flush at sign-out sends the session so far
    send:
      - {at: 0m, data: {page: /}, attributes: *one}
      - {at: 2m, attributes: {<<: *one, jorel-control: flush}}
    expect:
      - {at: 2m, topic: sessions, data: {user: user-1, pages: [/]}}
