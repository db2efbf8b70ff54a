# A reminder a day before a visit, but only while its reader is awake, by the reader's own clock.
# The spread keeps a night's reminders from all going out at 08:00. The range ends that much before 21:00.
project-id: my-project
ingress-subscription: ingress-subs

default:
  topic-name: default-topic

routing:
  - message-type: visit-booked
    steps:
      - delay: timestamp(data.starts) - duration('24h')
      - deliver-between: {from: "08:00", to: "20:30", timezone-from: data.timezone}
      - spread: 30m
      - send: reminders

# A test starts at 2030-01-01T00:00:00Z.
tests:
  - name: one moment is daytime in Tokyo, and night in Berlin and New York
    send:
      - {data: &tokyo {starts: 2030-01-03T04:00:00Z, timezone: Asia/Tokyo}, attributes: &booked {message-type: visit-booked}}
      - {data: &berlin {starts: 2030-01-03T04:00:00Z, timezone: Europe/Berlin}, attributes: *booked}
      - {data: &new-york {starts: 2030-01-03T04:00:00Z, timezone: America/New_York}, attributes: *booked}
    expect:
      - {at: [1d4h, 1d4h30m], topic: reminders, data: *tokyo}
      - {at: [1d7h, 1d7h30m], topic: reminders, data: *berlin}
      - {at: [1d13h, 1d13h30m], topic: reminders, data: *new-york}

  - name: a cancel in the night drops a reminder that waits for the morning
    send:
      - {data: *berlin, attributes: {<<: *booked, aggregation-id: visit-7}}
      - {at: 1d5h, attributes: {<<: *booked, aggregation-id: visit-7, jorel-control: cancel}}

  - name: a misspelled zone is a dead letter
    send:
      - {data: {starts: 2030-01-03T04:00:00Z, timezone: Europe/Berln}, attributes: *booked}
    expect:
      - {dead-letter: did you mean 'Europe/Berlin'}
