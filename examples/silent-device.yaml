# An alarm for each device that has sent nothing for five minutes. Every reading sets its timer again.
project-id: my-project
ingress-subscription: readings

default:
  name: silence
  key: data.device
  replace: true
  delay: 5m
  topic-name: silent-devices

tests:
  - name: the alarm holds the last reading of a device that went silent
    send:
      - {at: 0m, data: {device: pump, bar: 1}}
      - {at: 1m, data: {device: valve, bar: 4}}
      - {at: 4m, data: {device: pump, bar: 2}}
      - {at: 8m, data: {device: pump, bar: 3}}
    expect:
      - {at: 6m, data: {device: valve, bar: 4}}
      - {at: 13m, data: {device: pump, bar: 3}}
