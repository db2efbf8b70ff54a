# Each customer gets a report every Monday morning, in their own time zone, until they unsubscribe.
project-id: my-project
ingress-subscription: ingress-subs
default: drop

routing:
  - message-type: weekly-report
    key: data.customer
    topic-name: reports
    cancel-on:
      - message-type: unsubscribed

tests:
  - name: reports come weekly until the customer unsubscribes
    run-for: 5w
    send:
      - data: {customer: 7}
        attributes: {message-type: weekly-report, jorel-repeat: 0 9 * * mon, jorel-timezone: Europe/Berlin}
      - {at: 15d, data: {customer: 7}, attributes: {message-type: unsubscribed}}
    expect:
      - {at: 6d8h, topic: reports, attributes: {jorel-tick: "2030-01-07T08:00:00Z"}}
      - {at: 13d8h, topic: reports, attributes: {jorel-tick: "2030-01-14T08:00:00Z"}}
