# Reminders a day and an hour before a visit. Each has a key of its own, so that the two can wait side by side.
# Always publishing with `replace` makes booking and rebooking the same code.
project-id: my-project
ingress-subscription: ingress-subs

default:
  topic-name: default-topic

routing:
  - message-type: reminder
    topic-name: reminders

tests:
  - name: moving a visit moves both of its reminders
    send:
      - data: tomorrow at 09:00
        attributes: &day
          {message-type: reminder, jorel-control: replace, aggregation-id: visit-7/24h, deliver-at: 2030-01-02T09:00:00Z}
      - data: today at 09:00
        attributes: &hour
          {message-type: reminder, jorel-control: replace, aggregation-id: visit-7/1h, deliver-at: 2030-01-03T08:00:00Z}
      - {at: 5h, data: tomorrow at 15:00, attributes: {<<: *day, deliver-at: 2030-01-04T15:00:00Z}}
      - {at: 5h, data: today at 15:00, attributes: {<<: *hour, deliver-at: 2030-01-05T14:00:00Z}}
    expect:
      - {at: 3d15h, topic: reminders, data: tomorrow at 15:00}
      - {at: 4d14h, topic: reminders, data: today at 15:00}

  - name: a new time that cannot be read leaves the old reminder in place
    send:
      - {data: old, attributes: *day}
      - {at: 1h, data: new, attributes: {<<: *day, deliver-at: 2030-01-04T15:00:00}}
    expect:
      - {at: 1d9h, topic: reminders, data: old}
      - {dead-letter: has no offset, data: new}
