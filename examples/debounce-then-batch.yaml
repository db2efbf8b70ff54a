# Each product is reindexed once it has been quiet for 5 s. The indexer takes batches of up to 500.
project-id: my-project
ingress-subscription: product-changes

default:
  name: reindex
  key: data.sku
  delay: 5s
  steps:
    - window: {type: debounce, reducer: last}
    - window: {type: count, size: 500, key: '"all"', format: json, trigger-periodically: 10s}
  topic-name: index-batches

tests:
  - name: a batch holds the last change of each product
    send:
      - {at: 0s, data: {sku: a, price: 1}}
      - {at: 1s, data: {sku: b, price: 2}}
      - {at: 2s, data: {sku: a, price: 3}}
    expect:
      - {at: 10s, data: [{sku: b, price: 2}, {sku: a, price: 3}]}
