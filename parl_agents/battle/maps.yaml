# SMAC's maps. Each entry has the form of a user's map file (docs/battle.md).
3m:
  limit: 60
  allies: [{unit: marine, count: 3}]
  enemies: [{unit: marine, count: 3}]
8m:
  limit: 120
  allies: [{unit: marine, count: 8}]
  enemies: [{unit: marine, count: 8}]
25m:
  limit: 150
  allies: [{unit: marine, count: 25}]
  enemies: [{unit: marine, count: 25}]
5m_vs_6m:
  limit: 70
  allies: [{unit: marine, count: 5}]
  enemies: [{unit: marine, count: 6}]
8m_vs_9m:
  limit: 120
  allies: [{unit: marine, count: 8}]
  enemies: [{unit: marine, count: 9}]
10m_vs_11m:
  limit: 150
  allies: [{unit: marine, count: 10}]
  enemies: [{unit: marine, count: 11}]
27m_vs_30m:
  limit: 180
  allies: [{unit: marine, count: 27}]
  enemies: [{unit: marine, count: 30}]
MMM:
  limit: 150
  allies:
    - {unit: marauder, count: 2}
    - {unit: marine, count: 7}
    - {unit: medivac, count: 1}
  enemies:
    - {unit: marauder, count: 2}
    - {unit: marine, count: 7}
    - {unit: medivac, count: 1}
MMM2:
  limit: 180
  allies:
    - {unit: marauder, count: 2}
    - {unit: marine, count: 7}
    - {unit: medivac, count: 1}
  enemies:
    - {unit: marauder, count: 3}
    - {unit: marine, count: 8}
    - {unit: medivac, count: 1}
2s3z:
  limit: 120
  allies:
    - {unit: stalker, count: 2}
    - {unit: zealot, count: 3}
  enemies:
    - {unit: stalker, count: 2}
    - {unit: zealot, count: 3}
  enemy_type_order: [zealot, stalker]
3s5z:
  limit: 150
  allies:
    - {unit: stalker, count: 3}
    - {unit: zealot, count: 5}
  enemies:
    - {unit: stalker, count: 3}
    - {unit: zealot, count: 5}
  enemy_type_order: [zealot, stalker]
3s5z_vs_3s6z:
  limit: 170
  allies:
    - {unit: stalker, count: 3}
    - {unit: zealot, count: 5}
  enemies:
    - {unit: stalker, count: 3}
    - {unit: zealot, count: 6}
  enemy_type_order: [zealot, stalker]
3s_vs_3z:
  limit: 150
  allies: [{unit: stalker, count: 3}]
  enemies: [{unit: zealot, count: 3}]
  terrain: open
3s_vs_4z:
  limit: 200
  allies: [{unit: stalker, count: 3}]
  enemies: [{unit: zealot, count: 4}]
  terrain: open
3s_vs_5z:
  limit: 250
  allies: [{unit: stalker, count: 3}]
  enemies: [{unit: zealot, count: 5}]
  terrain: open
1c3s5z:
  limit: 180
  allies:
    - {unit: colossus, count: 1}
    - {unit: stalker, count: 3}
    - {unit: zealot, count: 5}
  enemies:
    - {unit: colossus, count: 1}
    - {unit: stalker, count: 3}
    - {unit: zealot, count: 5}
2m_vs_1z:
  limit: 150
  allies:
    - {unit: marine, count: 1, at: [13, 12]}
    - {unit: marine, count: 1, at: [19, 12]}
  enemies: [{unit: zealot, count: 1, at: [16, 19]}]
  terrain: octagon
  attack_point: [16, 12]
corridor:
  limit: 400
  allies: [{unit: zealot, count: 6, at: [19.04, 19.12]}]
  enemies: [{unit: zergling, count: 24, at: [27.91, 28.24]}]
  terrain: corridor
  attack_point: [4.47, 4.33]
6h_vs_8z:
  limit: 150
  allies: [{unit: hydralisk, count: 6, at: [14.6, 9.49]}]
  enemies: [{unit: zealot, count: 8, at: [14.41, 16.76]}]
  terrain: arena
2s_vs_1sc:
  limit: 300
  allies:
    - {unit: stalker, count: 1, at: [11.12, 10.34]}
    - {unit: stalker, count: 1, at: [16.98, 10.37]}
  enemies: [{unit: spine_crawler, count: 1, at: [13.92, 20.04]}]
  terrain: pentagon
so_many_baneling:
  limit: 100
  allies: [{unit: zealot, count: 7, at: [11.47, 12.02]}]
  enemies: [{unit: baneling, count: 32, at: [27.91, 28.24]}]
  terrain: diagonal
  attack_point: [4.47, 4.33]
bane_vs_bane:
  limit: 200
  allies:
    - {unit: baneling, count: 4, at: [16, 8]}
    - {unit: zergling, count: 20, at: [16, 11]}
  enemies:
    - {unit: baneling, count: 4, at: [16, 24]}
    - {unit: zergling, count: 20, at: [16, 21]}
  terrain: octagon
2c_vs_64zg:
  limit: 400
  allies: [{unit: colossus, count: 2, at: [16, 16]}]
  enemies: [{unit: zergling, count: 64, at: [16, 9]}]
  terrain: ravine
  enemy_hunts: true
