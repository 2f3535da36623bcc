// Draws each checkpoint's recordings and fall. One that is folded is drawn when it is first unfolded.

loadPage().then(({recordings, checkpoints}) => {
  document.querySelectorAll(".checkpoint").forEach((card, at) => {
    if (!checkpoints[at]) return;
    const {marks, film} = checkpoints[at];
    const draw = () => {
      card.querySelectorAll(".recording").forEach((figure, part) => drawRecording(figure, recordings[part], marks[part]));
      if (film) new Player(card.querySelector(".film"), film);
    };
    if (card.open === false) card.addEventListener("toggle", draw, {once: true});
    else draw();
  });
});
