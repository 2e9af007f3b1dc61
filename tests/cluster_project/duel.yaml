limit: 7
allies: [{unit: marine, count: 2}]
enemies: [{unit: marine}]
