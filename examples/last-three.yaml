# With each reading, a sensor's last three. The reducer is in last_three.py.
project-id: my-project
ingress-subscription: ingress-subs

default:
  topic-name: default-topic

routing:
  - message-type: reading
    topic-name: recent-readings
    steps:
      - window:
          type: global
          reducer:
            plugin: {name: "last_three:Sliding", settings: {length: 3}}

tests:
  - name: the window slides
    send:
      - {at: 1s, data: 1, attributes: &sensor {message-type: reading, aggregation-id: sensor-1}}
      - {at: 2s, data: 2, attributes: *sensor}
      - {at: 3s, data: 3, attributes: *sensor}
      - {at: 4s, data: 4, attributes: *sensor}
      - {at: 5s, data: 5, attributes: *sensor}
    expect:
      - {at: 1s, data: [1]}
      - {at: 2s, data: [1, 2]}
      - {at: 3s, data: [1, 2, 3]}
      - {at: 4s, data: [2, 3, 4]}
      - {at: 5s, data: [3, 4, 5]}

  - name: a flush starts it again
    send:
      - {at: 1s, data: 1, attributes: *sensor}
      - {at: 2s, attributes: {<<: *sensor, jorel-control: flush}}
      - {at: 3s, data: 2, attributes: *sensor}
    expect:
      - {at: 1s, data: [1]}
      - {at: 3s, data: [2]}
